# A Ray cluster on AWS for raydali: a head, GPU trainers that autoscale, and optional loader nodes.
#
#   1. Build raydali's wheel, which every node installs:   python -m pip wheel --no-deps -w dist .
#   2. Set the region, and each ImageId to an Ubuntu image. The trainers' image also needs the NVIDIA driver.
#   3. Set the two instance profiles. Both roles must read your buckets, and the workers' must write to that of
#      the checkpoints. The head's also needs EC2, and iam:PassRole on the workers' role.
#   4. ray up cluster.yaml
#
# docs/jobs.md says how to submit jobs. All nodes must see the dataset at one path or URL.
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
      IamInstanceProfile: {Name: YOUR-HEAD-PROFILE}
      ImageId: ami-YOUR-IMAGE
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

  # Colocated actors ask Ray for nothing, so they need no room of their own here.
  trainer:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      IamInstanceProfile: &workers {Name: YOUR-WORKER-PROFILE} # Ray gives workers none, so S3 would refuse them.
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
      IamInstanceProfile: *workers
      ImageId: ami-YOUR-IMAGE
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

file_mounts:
  ~/wheels: ./dist
cluster_synced_files: []

setup_commands:
  - >-
    test -x ~/uv/bin/uv || (sudo apt-get update && sudo apt-get install -y python3-venv &&
    python3 -m venv ~/uv && ~/uv/bin/pip install uv==0.14.0)
  # Ray refuses a node with another Ray or Python, down to the patch, whatever its image or the day it starts.
  - test -d ~/venv || ~/uv/bin/uv venv --python 3.12.11 ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo '. ~/venv/bin/activate' >> ~/.bashrc
  # The driver chooses both PyTorch's build and CuPy's. A rebuilt wheel keeps its version, so it is reinstalled.
  - >-
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | awk 'NR == 1 {print int($1)}');
    if [ "${driver:-0}" -ge 580 ]; then build=cu130 extra=,cuda13;
    elif [ "${driver:-0}" -gt 0 ]; then build=cu126 extra=,cuda12;
    else build=cpu extra=; fi;
    ~/uv/bin/uv pip install --python ~/venv --torch-backend $build --reinstall-package raydali
    "$(ls -t ~/wheels/raydali-*.whl | head -n 1)[torch,train$extra]" ray==2.61.0 torch==2.13.0

head_setup_commands:
  - ~/uv/bin/uv pip install --python ~/venv boto3

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
