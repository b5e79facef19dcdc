# Values of MetalLB's chart that this one does not act on. Many people copy that chart's values whole,
# so each is accepted while it is one of its `defaults`, or part of one. Anything else would be lost in
# silence, so it is refused with what to do `instead`.
controller.extraContainers:
  defaults: [[]]
  instead: add containers with a post-renderer
controller.tlsCipherSuites:
  defaults: [""]
  instead: the cipher suites are fixed
controller.tlsMinVersion:
  defaults: ["", VersionTLS12]
  instead: it was for the webhook, and Lodestone has none
speaker.bgpDebounceTimeout:
  defaults: []
  instead: &no-frr Lodestone runs no FRR
speaker.extraContainers:
  defaults: [[]]
  instead: add containers with a post-renderer
speaker.frrMetrics:
  defaults: [{resources: {}}]
  instead: *no-frr
speaker.initContainers:
  defaults: [{cpFrrFiles: {resources: {}}, cpMetrics: {resources: {}}, cpReloader: {resources: {}}}]
  instead: *no-frr
speaker.reloader:
  defaults: [{resources: {}}]
  instead: *no-frr
speaker.startupProbe:
  defaults: [{enabled: true, failureThreshold: 30, periodSeconds: 5}]
  instead: *no-frr
speaker.memberlist.mlSecretKeyPath:
  defaults: [/etc/ml_secret_key]
  instead: name your key's Secret in speaker.secretName
networkpolicies.defaultDeny:
  defaults: [false]
  instead: write that NetworkPolicy yourself
prometheus.controllerMetricsTLSSecret:
  defaults: [""]
  instead: set tls.controllerMetricsTLSSecret
prometheus.speakerMetricsTLSSecret:
  defaults: [""]
  instead: set tls.speakerMetricsTLSSecret
prometheus.rbacPrometheus:
  defaults: [true]
  instead: Prometheus gets rights only if prometheus.serviceAccount is set
prometheus.rbacProxy:
  defaults:
    - {repository: gcr.io/kubebuilder/kube-rbac-proxy, tag: v0.12.0, pullPolicy: null}
    - {repository: registry.k8s.io/kubebuilder/kube-rbac-proxy, tag: v0.12.0, pullPolicy: null}
  instead: the daemons check tokens themselves on prometheus.metricsPort
prometheus.podMonitor.jobLabel:
  defaults: [app.kubernetes.io/name]
  instead: set the job in prometheus.podMonitor.relabelings
prometheus.serviceMonitor.jobLabel:
  defaults: [app.kubernetes.io/name]
  instead: set the job in prometheus.serviceMonitor.relabelings
prometheus.serviceMonitor.controller: &monitor
  defaults: [{additionalLabels: {}, annotations: {}, tlsConfig: {insecureSkipVerify: true}}]
  instead: one monitor scrapes both daemons, so put these keys right under prometheus.serviceMonitor
prometheus.serviceMonitor.speaker: *monitor
prometheus.prometheusRule.staleConfig: &warning
  defaults: [{enabled: true, labels: {severity: warning}}]
  instead: &own-rule use disabledAlerts and excludePools under prometheus.prometheusRule, or a PrometheusRule of your own
prometheus.prometheusRule.configNotLoaded: *warning
prometheus.prometheusRule.addressPoolExhausted: &critical
  defaults:
    - {enabled: true, excludePools: "", labels: {severity: critical}}
    - {enabled: true, labels: {severity: alert}}
  instead: *own-rule
prometheus.prometheusRule.bgpSessionDown: *critical
prometheus.prometheusRule.addressPoolUsage:
  defaults:
    - enabled: true
      excludePools: ""
      thresholds:
        - &75 {percent: 75, labels: {severity: warning}}
        - &85 {percent: 85, labels: {severity: warning}}
        - {percent: 95, labels: {severity: critical}}
    - enabled: true
      thresholds: [*75, *85, {percent: 95, labels: {severity: alert}}]
  instead: *own-rule
prometheus.prometheusRule.extraAlerts:
  defaults: [[]]
  instead: put them in a PrometheusRule of your own
