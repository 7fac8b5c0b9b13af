# An ordinary Prometheus rule file. docs/monitoring.md says how to install it.
groups:
  # Each rule reads those above it, so they share a group.
  - name: devpod-gpu-readings
    rules:
      # 1. One name and one unit for each reading. DCGM exporter 4.9 renamed its metrics, and a MIG
      # instance has only the profiling ones. AMD's names carry the prefix amd_ or none.
      - record: devpod:exporter:reading
        labels: {vendor: nvidia, reading: use_ratio}
        expr: >-
          DCGM_FI_DEV_GPU_UTIL / 100 or DCGM_FI_DEV_GPU_UTIL_RATIO
          or DCGM_FI_PROF_GR_ENGINE_ACTIVE or DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO
      - record: devpod:exporter:reading
        labels: {vendor: nvidia, reading: memory_bytes}
        expr: DCGM_FI_DEV_FB_USED * 2^20 or DCGM_FI_DEV_FB_USED_BYTES
      - record: devpod:exporter:reading
        labels: {vendor: nvidia, reading: temperature_celsius}
        expr: DCGM_FI_DEV_GPU_TEMP or DCGM_FI_DEV_GPU_TEMP_CELSIUS
      - record: devpod:exporter:reading
        labels: {vendor: nvidia, reading: power_watts}
        expr: DCGM_FI_DEV_POWER_USAGE or DCGM_FI_DEV_BOARD_POWER_WATTS
      # Only the Xids of memory, NVLink, the bus and the GPU's own processor. A user's bug raises others.
      - record: devpod:exporter:reading
        labels: {vendor: nvidia, reading: fault}
        expr: >-
          sgn(
            {__name__=~"DCGM_FI_DEV_XID_ERRORS?", err_code=~"48|64|74|79|95|119|120"} > 0
            or DCGM_FI_DEV_ROW_REMAP_FAILURE or DCGM_FI_DEV_ROW_REMAP_FAILED
          )
      - record: devpod:exporter:reading
        labels: {vendor: amd, reading: use_ratio}
        expr: (amd_gpu_gfx_activity or gpu_gfx_activity) / 100
      - record: devpod:exporter:reading
        labels: {vendor: amd, reading: memory_bytes}
        expr: (amd_gpu_used_vram or gpu_used_vram) * 2^20
      - record: devpod:exporter:reading
        labels: {vendor: amd, reading: temperature_celsius}
        expr: >-
          (amd_gpu_junction_temperature or gpu_junction_temperature) > 0
          or amd_gpu_edge_temperature or gpu_edge_temperature
      - record: devpod:exporter:reading
        labels: {vendor: amd, reading: power_watts}
        expr: amd_gpu_power_usage or gpu_power_usage{gpu_id!=""} or amd_gpu_package_power or gpu_package_power
      - record: devpod:exporter:reading
        labels: {vendor: amd, reading: fault}
        expr: 1 - (amd_gpu_health or gpu_health{gpu_id!=""})

      # 2. One set of labels. Without honorLabels, the workload is in exported_pod, and pod is the exporter's.
      - record: devpod:gpu:reading
        expr: >-
          max by (reading, vendor, hostname, gpu, GPU_I_ID, pod_namespace, pod_name) (
            label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(
              devpod:exporter:reading,
              "hostname", "$1", "Hostname", "(.+)"),
              "gpu", "$1", "gpu_id", "(.+)"),
              "pod_namespace", "$1", "namespace", "(.+)"),
              "pod_namespace", "$1", "exported_namespace", "(.+)"),
              "pod_name", "$1", "pod", "(.+)"),
              "pod_name", "$1", "exported_pod", "(.+)")
          )

      # 3. The GPUs that dev pods and jobs hold, with their users.
      - record: devpod:user_gpu:reading
        expr: >-
          devpod:gpu:reading * on (pod_namespace, pod_name) group_left (user, kind, gpu_type)
          group by (pod_namespace, pod_name, user, kind, gpu_type) (devpod_pod_gpus)

  - name: devpod-hub
    rules:
      - alert: DevPodHubNotScraped
        expr: up{job=~"devpod-(hub|owners)"} == 0 or absent(up{job="devpod-hub"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot read {{ $labels.job }}.
          description: >-
            The hub is down, or refuses the token, or its NetworkPolicy is closed to Prometheus.
            Prometheus's page of targets has the error.
      - alert: DevPodKubernetesOutOfReach
        expr: devpod_kubernetes_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The hub cannot watch Kubernetes.
          description: Running work goes on, but nothing starts or stops. The hub's log has the cause.
      - alert: DevPodLoopStalled
        expr: devpod_reconcile_age_seconds > 120 and devpod_kubernetes_up == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A step of the hub's loop has not run to its end for {{ $value | humanizeDuration }}.
          description: The queue, leases or culling may stand still. Run devpodctl doctor as an admin for the step.
      - alert: DevPodStartsHeld
        expr: devpod_starts_held == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: NetworkPolicies have not passed the hub's check.
          description: Running work goes on, but nothing starts. Run devpodctl doctor as an admin for the cause.
      - alert: DevPodIdleGpusWhileOthersWait
        expr: >-
          max by (namespace, gpu_type) (devpod_idle_gpus) > 0
          and max by (namespace, gpu_type) (devpod_queue_longest_wait_seconds) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.gpu_type }} GPUs are idle while requests wait for that type."
          description: See whose they are in the admin panel, and cull them or shorten idle.after.
      - alert: DevPodLongWait
        expr: max by (namespace, gpu_type) (devpod_queue_longest_wait_seconds) > 12 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A request for {{ $labels.gpu_type }} has waited {{ $value | humanizeDuration }}.
          description: "`devpodctl admin queue` says what it waits for."
      - alert: DevPodStartsFailing
        expr: >-
          sum by (namespace, gpu_type) (increase(devpod_start_failures_total[30m])) >= 3
          and sum by (namespace, gpu_type) (increase(devpod_start_failures_total[30m]))
            > sum by (namespace, gpu_type) (increase(devpod_start_duration_seconds_count[30m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most starts on {{ $labels.gpu_type }} have failed in the last 30 minutes.
          description: The dashboard has the reasons. `devpodctl doctor` checks the cluster.
      - alert: DevPodSlowStarts
        expr: >-
          histogram_quantile(0.5,
            sum by (namespace, gpu_type, le) (rate(devpod_start_duration_seconds_bucket[1h]))
          ) > 10 * 60
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The median start on {{ $labels.gpu_type }} takes {{ $value | humanizeDuration }}.
          description: Images are not pulled ahead, or each start waits for a new node.
      - alert: DevPodJobsLosingNodes
        expr: sum by (namespace, gpu_type) (increase(devpod_job_restarts_total{reason="node_lost"}[1h])) >= 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.gpu_type }} keep losing their nodes.
          description: Nodes are failing, or are being drained or reclaimed. The jobs start again by themselves.
      - alert: DevPodActivityUnknown
        expr: max by (namespace, gpu_type) (devpod_unknown_gpus) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: The use of {{ $value }} held {{ $labels.gpu_type }} GPUs is not known.
          description: Such pods are never culled. The admin panel says why each is unknown.

  - name: devpod-gpus
    rules:
      - alert: DevPodGpuHot
        # AMD reports the hottest spot of the chip.
        expr: >-
          max by (hostname, gpu) (
            devpod:gpu:reading{reading="temperature_celsius", vendor="nvidia"} > 85
            or devpod:gpu:reading{reading="temperature_celsius", vendor="amd"} > 95
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.hostname }} is at {{ $value }} °C.
          description: It will slow itself down. Check the node's fans and airflow.
      - alert: DevPodGpuFault
        expr: max by (hostname, gpu) (devpod:gpu:reading{reading="fault"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.hostname }} reports a hardware fault.
          description: Cordon the node, and read its kernel log.
      # A node that is set aside for profiling has no exporter, and so no target that could be down.
      - alert: DevPodGpuExporterDown
        expr: up{job=~".*(dcgm|amd).*exporter.*"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The GPU exporter at {{ $labels.instance }} does not answer.
          description: Its GPUs are missing from the dashboard and the alerts. Idle culling does not need it.
