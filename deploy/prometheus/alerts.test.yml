rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'sublet_short_nodes{workload="shop"}', values: 2x40 }
      - { series: 'sublet_short_nodes{workload="mail"}', values: 1x20 0 1x20 }
      - { series: 'sublet_hook_outage{pool="gpu",hook="check"}', values: _x10 1x5 }
      - { series: 'sublet_certificate_expiry_timestamp_seconds{certificate="own",instance="east"}', values: 2592600x40 }
      - { series: 'sublet_certificate_expiry_timestamp_seconds{certificate="ca",instance="east"}', values: 99999999x40 }
      - { series: 'sublet_leader{job="east",instance="a"}', values: 1x5 0x9 }
      - { series: 'sublet_leader{job="east",instance="b"}', values: 0x5 1x3 0x5 }
    alert_rule_test:
      - { eval_time: 9m, alertname: SubletNoLeader }
      - eval_time: 12m
        alertname: SubletNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, job: east }
            exp_annotations: { summary: "No daemon of east leads, so etcd is down or full. See sublet status." }
      - { eval_time: 15m, alertname: SubletCertificateExpiring }
      - eval_time: 25m
        alertname: SubletCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: warning, certificate: own, instance: east }
            exp_annotations: { summary: A certificate (own) at east expires within 30 days. See sublet certs. }
      - { eval_time: 10m, alertname: SubletHookOutage }
      - eval_time: 12m
        alertname: SubletHookOutage
        exp_alerts:
          - exp_labels: { severity: critical, pool: gpu, hook: check }
            exp_annotations: { summary: The check hook fails on node after node in the pool gpu. See sublet status. }
      - { eval_time: 29m, alertname: SubletWorkloadShort }
      - eval_time: 35m
        alertname: SubletWorkloadShort
        exp_alerts:
          - exp_labels: { severity: warning, workload: shop }
            exp_annotations: { summary: shop is short of nodes. See sublet why. }
