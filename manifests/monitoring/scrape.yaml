# A scrape job for a Prometheus that runs in the cluster without the operator.
# docs/monitoring.md has the volume that gives its Pod the token, and the rights that it needs.
scrape_configs:
  - job_name: metallb-https
    honor_labels: true
    scheme: https
    # Every node gets to see this token, so it is one that the API server refuses.
    authorization:
      credentials_file: /var/run/secrets/lodestone/token
    # The daemons sign their own certificates. If you give them one, set ca_file and server_name instead.
    tls_config:
      insecure_skip_verify: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [metallb-system]}
        selectors: [{role: pod, label: app.kubernetes.io/part-of=lodestone}]
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: metricshttps
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
