# A Ray cluster on AWS for blacksmith-sweeps. docs/cluster.md has the commands.
# Replace the values marked CHANGE. Results go to S3, so no node holds anything of value.
cluster_name: blacksmith
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's own security group admits SSH from outside, and everything else only between the nodes.

auth:
  ssh_user: ubuntu

# The images pin Ray and Python, which must be the same on every node.
docker:
  container_name: ray
  head_image: rayproject/ray:2.61.0-py311-cpu
  worker_image: rayproject/ray:2.61.0-py311-gpu
  run_options:
    - --ulimit nofile=65536:65536
    # blacksmith keeps off the instance metadata address unless told; the nodes' role needs it.
    - --env AWS_EC2_METADATA_DISABLED=false
    - --env MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    - --env MLFLOW_DISABLE_TELEMETRY=true
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env BLACKSMITH_BUCKET=s3://my-bucket/blacksmith # CHANGE

head_node_type: head
available_node_types:
  head:
    # No run is placed here. It holds the driver, the data set and MLflow.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: ami-00000000000000000 # CHANGE to the same image as the workers'
      # Ray's default role may not launch workers that have a profile. The docs give the policy.
      IamInstanceProfile: {Name: blacksmith-head} # CHANGE
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu-spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      # Ray's default image has a driver too old for torch's wheel, which needs 580 or later.
      ImageId: ami-00000000000000000 # CHANGE: the docs say how to look up a current one
      IamInstanceProfile: {Name: blacksmith-worker} # CHANGE to a profile for that bucket alone
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}

file_mounts:
  ~/blacksmith-sweeps: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

initialization_commands: []
setup_commands:
  - pip install "ray[default,tune]==2.61.0" torch==2.14.1 torchvision==0.29.1 ~/blacksmith-sweeps
head_setup_commands:
  - pip install boto3
worker_setup_commands:
  # A worker whose GPU is of no use to torch must not join.
  - python -c "import torch; print(torch.ones(2, device='cuda').sum().item())"

head_start_ray_commands:
  - ray stop
  # Only the driver logs to MLflow, and it runs here, so the server needs no outside address.
  - >-
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid nohup mlflow server
    --host 127.0.0.1 --port 5000 --workers 1 --backend-store-uri sqlite:///$HOME/mlflow.db
    --artifacts-destination $BLACKSMITH_BUCKET/mlflow >~/mlflow.log 2>&1 </dev/null & true
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
