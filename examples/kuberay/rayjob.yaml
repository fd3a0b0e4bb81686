# Runs the TorchTrainer example on four GPUs under KubeRay 1.6 or later.
#
#   1. Build and push the image, which holds raydali's wheel and the examples: see the Dockerfile here.
#   2. Set the image, and the claim: a ReadWriteMany volume with class folders under train/ and val/.
#   3. kubectl apply -f examples/kuberay/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raydali-train
spec:
  entrypoint: >-
    python /home/ray/examples/train_ray_torch.py
    --workers 4 --gpu --data /shared --storage /shared/runs --name raydali-train
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR-REGISTRY/raydali
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: YOUR-CLAIM}
    workerGroupSpecs:
      # A colocated actor runs in its trainer's pod, so the pod's CPUs and memory must serve both.
      - groupName: trainers
        replicas: 4
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: trainer
                image: *image
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
      # These start only for --placement cluster --actor-options '{"num_cpus": 16, "resources": {"loader": 1}}'.
      - groupName: loaders
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams:
          resources: '"{\"loader\": 1}"'
        template:
          spec:
            containers:
              - name: loader
                image: *image
                resources:
                  limits: {cpu: "16", memory: 16Gi}
                volumeMounts: *mounts
            volumes: *volumes
