# For daemons that are scraped, at their --metrics address, under the job "sublet".
groups:
  - name: sublet
    rules:
      - alert: SubletDown
        expr: up{job="sublet"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
      - alert: SubletNodesQuarantined
        expr: sublet_nodes{state="quarantined"} > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "A hook has failed in the pool {{ $labels.pool }}. See sublet status." }
      - alert: SubletHookOutage
        expr: sublet_hook_outage > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The {{ $labels.hook }} hook fails on node after node in the pool {{ $labels.pool }}. See sublet status." }
      - alert: SubletNodesFailing
        expr: sublet_failing_nodes > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "A hook has failed on nodes that stay in service in the pool {{ $labels.pool }}. See sublet status." }
      - alert: SubletAwaitsPeers
        expr: sublet_awaited_peers > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} waits for peers to say which of its nodes they hold. See sublet status." }
      - alert: SubletWorkloadShort
        expr: sublet_short_nodes > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.workload }} is short of nodes. See sublet why." }
      - alert: SubletPeerUnheard
        expr: sublet_peer_connected == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot hear {{ $labels.peer }}." }
      - alert: SubletSlowDisk
        expr: rate(sublet_commit_seconds_sum[5m]) / rate(sublet_commit_seconds_count[5m]) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Writes take so long at {{ $labels.instance }} that peers may pass it over." }
      - alert: SubletOverloaded
        expr: rate(sublet_shed_calls_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} refuses calls." }
      - alert: SubletBrokerBlind
        expr: sublet_grid_sites == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The broker at {{ $labels.instance }} knows no site." }
      - alert: SubletCertificateExpiring
        expr: sublet_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "A certificate ({{ $labels.certificate }}) at {{ $labels.instance }} expires within 30 days. See sublet certs." }
      - alert: SubletNoLeader
        expr: max by (job) (sublet_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No daemon of {{ $labels.job }} leads, so etcd is down or full. See sublet status." }
