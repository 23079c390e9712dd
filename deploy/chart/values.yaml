# docs/guides/kubernetes.md explains these.

image:
  # Push the image that `packaging/build` makes to a registry of your own, and name it here.
  repository: localhost/cofferdam
  # By default, the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 3

# The operator's policy, which is the most that any sandbox may do. This one allows no network.
policy: |
  version = 1

  [serve]
  sandboxes = 50

  [roles.main]
  limits.memory = "1GiB"

# Further templates, as NAME: IMAGE@sha256:DIGEST. The digest gives every pod the same files.
templates: {}

# How many sandboxes of each template a pod starts ahead of requests.
prepared: 2

# What follows PORT-ID. in a sandbox's host name, if a wildcard name leads to the Service.
domain: ""

# A Secret whose keys become variables: COFFERDAM_CLUSTER_KEY, COFFERDAM_API_KEY, and any that the
# policy names. Without one, the chart makes the first two.
secretName: ""

# A Secret of the type kubernetes.io/tls. With it, clients speak TLS.
tlsSecretName: ""

# Further variables, such as HTTPS_PROXY, as a pod's `env` lists them.
env: []

service:
  type: ClusterIP
  port: 8700
  annotations: {}

# All of a pod's sandboxes share these.
resources:
  requests:
    cpu: 500m
    memory: 4Gi
  limits:
    memory: 4Gi

# Each pod's volume. Its filesystem must be local to the kernel, such as ext4 or XFS, and not NFS.
storage:
  size: 50Gi
  className: ""

seccomp:
  # A DaemonSet copies the profile to each machine. Turn it off if you put the file there yourself.
  install: true
  kubeletDirectory: /var/lib/kubelet

# Such as kata, for a virtual machine around each pod.
runtimeClassName: ""

networkPolicy:
  enabled: true
  # Who may call the Service, as a NetworkPolicy's `from` lists them. This is the release's namespace.
  clients:
    - podSelector: {}
  # What the pods may reach besides each other and DNS. Each sandbox also needs a rule in the policy.
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3

disruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  maxReplicas: 10
  # The share of `resources.requests` at which a pod is added, in percent.
  cpu: 70
  memory: 70
  # The sandboxes and snapshots of a pod that is removed are out of reach until it is added again.
  scaleDown: false

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
