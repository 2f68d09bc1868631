# The image that deploy/Containerfile builds.
image: ""
# The HTTPS URL at which your ingress reaches the service, such as https://arc.example.com.
url: ""
# The fleet's s3://BUCKET/PREFIX.
store: ""
# A secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and any AWS_REGION or AWS_ENDPOINT_URL.
storeSecret: arc-store
# A secret with the files `key` and `age.key`, from the folder `host` of a home.
keysSecret: arc-host-keys
# Whether a pod's first address is IPv6.
ipv6: false

front:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}

controller:
  resources:
    requests: {cpu: 20m, memory: 64Mi}

computers:
  # A sandbox needs /dev/fuse. Name the resource of a device plugin that gives it,
  fuseResource: ""
  # or else allow privileged pods. They still run as a plain user.
  privileged: false
  # How long a pod outlasts its computer's last sandbox.
  linger: 30s
  # How long a pod that is deleted has to store its computer.
  gracePeriodSeconds: 120
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# Lets only the front reach a computer's pod, and nothing reach the controller.
networkPolicy: true
