# A sweep as a job of KubeRay 1.6 or later. docs/cluster.md has the commands.
# Replace the values marked CHANGE. Applying the file again, after deleting the job, resumes it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: blacksmith
spec:
  entrypoint: blacksmith run fastat-cifar10 resources.gpu=1 --out /shared/results/fastat # CHANGE
  backoffLimit: 2 # a new cluster goes on where a lost one was
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # it holds the driver, and no run
      template:
        spec:
          containers:
            - name: head
              image: &image example.com/blacksmith-sweeps:latest # CHANGE to your build
              resources:
                limits: {cpu: "2", memory: 16Gi}
              env: &env
                - {name: BLACKSMITH_CACHE, value: /shared/cache}
                # After a pod's SIGTERM, its runs go on storing epochs for so many seconds.
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "110"}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          securityContext: &user {fsGroup: 1000}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: blacksmith} # CHANGE to one that is ReadWriteMany
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 120
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                env: *env
                volumeMounts: *mounts
            securityContext: *user
            volumes: *volumes
