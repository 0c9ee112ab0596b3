groups:
  - name: freshet
    rules:
      - alert: FreshetDown
        expr: up{job="freshet"} == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The daemon at {{ $labels.instance }} does not answer" }
      - alert: FreshetJobFailing
        expr: freshet_failing == 1 unless freshet_paused == 1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.freshet_job }} keeps failing" }
      - alert: FreshetJobLate
        expr: freshet_since_success_seconds > freshet_expect_every_seconds unless freshet_paused == 1
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.freshet_job }} is past its expect_every" }
      - alert: FreshetPackagePending
        expr: freshet_pending_packages > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.freshet_job }} has a package that needs a decision" }
      - alert: FreshetRowsRejected
        expr: increase(freshet_rejected_rows_total[1h]) > 0
        labels: { severity: warning }
        annotations: { summary: "A contract of {{ $labels.freshet_job }} has discarded rows" }
      - alert: FreshetQueueSlow
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(freshet_trigger_delay_seconds_bucket[30m]))) > 120
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Runs at {{ $labels.instance }} wait for minutes; raise max_concurrent_runs" }
