# A Ray cluster on AWS for raydali: a head, GPU trainers that autoscale, and optional loader nodes.
#
#   1. Build raydali's wheel, which every node installs:   python -m pip wheel --no-deps -w dist .
#   2. Set the region, and each ImageId to an Ubuntu image with Python 3.10 or later.
#      The trainers' image also needs the NVIDIA driver.
#   3. ray up cluster.yaml
#
# docs/jobs.md says how to submit jobs. All nodes must see the dataset at one path.
cluster_name: raydali
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # Keeps trainers and loaders off the head.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: ami-YOUR-IMAGE
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

  # Colocated actors ask Ray for nothing, so they need no room of their own here.
  trainer:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: ami-YOUR-IMAGE
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

  # These start only for placement="cluster", actor_options={"num_cpus": 16, "resources": {"loader": 1}}.
  # Spot instances will do: a lost actor's batches are computed again elsewhere.
  loader:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32, loader: 2}
    node_config:
      InstanceType: c6i.8xlarge
      ImageId: ami-YOUR-IMAGE
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

file_mounts:
  ~/wheels: ./dist
cluster_synced_files: []

setup_commands:
  - test -d ~/venv || (sudo apt-get update && sudo apt-get install -y python3-venv && python3 -m venv ~/venv)
  - grep -q venv/bin/activate ~/.bashrc || echo '. ~/venv/bin/activate' >> ~/.bashrc
  # Nodes with a GPU get the CUDA extra that suits their driver. Ray is pinned, as nodes that start on
  # different days must agree on it.
  - >-
    cuda=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\).*/,cuda\1/p');
    ~/venv/bin/pip install "$(ls -t ~/wheels/raydali-*.whl | head -n 1)[torch,train$cuda]" "ray==2.61.0"
  # A rebuilt wheel keeps its version number, so pip must be told to take it.
  - ~/venv/bin/pip install --force-reinstall --no-deps "$(ls -t ~/wheels/raydali-*.whl | head -n 1)"

head_setup_commands:
  - ~/venv/bin/pip install boto3

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
