# An autoscaling AWS cluster: a CPU head, up to four spot GPU workers, and the run in S3.
# Replace every EDIT. docs/clusters.md says with what, and what has been tested: this has not run on AWS.
#
#   python cluster/versions.py
#   ray up cluster.yaml --no-config-cache
#   ray exec cluster.yaml --tmux 'python sweeps/full_grid.py'
#   ray down cluster.yaml

cluster_name: sassy
auth_mode: token
max_workers: 4 # the cap on what you pay for: a sweep asks for all of them at once
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # terminate, since a stopped node's disk is still billed

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head: # prepares the data and follows the trials; on demand, so that it is not reclaimed
    resources: {} # `ray up` reads CPUs and GPUs from the instance type
    node_config:
      InstanceType: m5.2xlarge
      IamInstanceProfile: { Name: EDIT-head-profile }
      # Ray's default image is an Ubuntu 18.04 with CUDA 11.2, too old for PyTorch.
      ImageId: &image ami-EDIT
      # A group that Ray makes itself opens ssh to the world, so every node type names yours.
      SecurityGroupIds: &groups [sg-EDIT]
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 150 }
  gpu_worker:
    min_workers: 0
    resources: {}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: { MarketType: spot }
      IamInstanceProfile: { Name: EDIT-worker-profile } # Ray gives workers none, and they write to S3
      ImageId: *image
      SecurityGroupIds: *groups
      BlockDeviceMappings: *disk

file_mounts:
  ~/sassy-node/checkout: .
rsync_exclude: [/.venv, /runs, /data, __pycache__, .*_cache, .hypothesis]

# Every list is given, since Ray's defaults install a nightly Ray and open the dashboard on all interfaces.
initialization_commands: []
setup_commands:
  - >-
    SASSY_PRESET=paper
    SASSY_OUT='s3://EDIT-bucket/paper'
    SASSY_ENV=~/sassy-node/env
    bash ~/sassy-node/checkout/cluster/setup.sh
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --include-dashboard=false --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
