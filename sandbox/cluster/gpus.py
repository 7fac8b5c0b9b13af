"""The simulated GPUs that the nodes claim to have."""

RESOURCE = "nvidia.com/gpu"
PER_NODE = 8
# As NVIDIA's GPU Feature Discovery labels a node with eight H100s.
LABELS = {
    "nvidia.com/gpu.count": str(PER_NODE),
    "nvidia.com/gpu.family": "hopper",
    "nvidia.com/gpu.memory": "81559",
    "nvidia.com/gpu.present": "true",
    "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
    "nvidia.com/gpu.replicas": "1",
    "nvidia.com/gpu.sharing-strategy": "none",
}
