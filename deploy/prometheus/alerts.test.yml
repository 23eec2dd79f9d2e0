rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'sublet_short_nodes{workload="shop"}', values: 2x40 }
      - { series: 'sublet_short_nodes{workload="mail"}', values: 1x20 0 1x20 }
    alert_rule_test:
      - { eval_time: 29m, alertname: SubletWorkloadShort }
      - eval_time: 35m
        alertname: SubletWorkloadShort
        exp_alerts:
          - exp_labels: { severity: warning, workload: shop }
            exp_annotations: { summary: shop is short of nodes. See sublet why. }
