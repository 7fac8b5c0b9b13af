# For NVIDIA's GPU Operator. Its own exporter takes no affinity, so it would run on profiling nodes too.
# dcgm-exporter.yaml takes its place. See docs/monitoring.md.
# To keep the Operator's instead, label each profiling node nvidia.com/gpu.deploy.dcgm-exporter=false.

dcgmExporter:
  enabled: false

toolkit:
  # As an NRI plugin it shows all GPUs only to pods of its own namespace and of these.
  # Helm replaces lists whole, so add any variables of your own here.
  env:
    - {name: NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES, value: monitoring}
