rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="freshet", instance="dead"}', values: 0x70 }
      - { series: 'up{job="freshet", instance="alive"}', values: 1x70 }
      - { series: 'freshet_failing{freshet_job="bad"}', values: 1x70 }
      - { series: 'freshet_failing{freshet_job="held"}', values: 1x70 }
      - { series: 'freshet_failing{freshet_job="good"}', values: 1 1 0x68 }
      - { series: 'freshet_paused{freshet_job="held"}', values: 1x70 }
      - { series: 'freshet_since_success_seconds{freshet_job="bad"}', values: 0+60x70 }
      - { series: 'freshet_since_success_seconds{freshet_job="good"}', values: 0+60x70 }
      - { series: 'freshet_expect_every_seconds{freshet_job="bad"}', values: 600x70 }
      - { series: 'freshet_pending_packages{freshet_job="bad"}', values: 1x70 }
      - { series: 'freshet_rejected_rows_total{freshet_job="bad"}', values: 0x5 3x65 }
      - { series: 'freshet_trigger_delay_seconds_bucket{instance="alive", le="120"}', values: 0x70 }
      - { series: 'freshet_trigger_delay_seconds_bucket{instance="alive", le="600"}', values: 0+1x70 }
      - { series: 'freshet_trigger_delay_seconds_bucket{instance="alive", le="+Inf"}', values: 0+1x70 }
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname, freshet_job, instance) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="FreshetDown", instance="dead"}', value: 1 }
          - { labels: '{alertname="FreshetJobFailing", freshet_job="bad"}', value: 1 }
          - { labels: '{alertname="FreshetJobLate", freshet_job="bad"}', value: 1 }
          - { labels: '{alertname="FreshetPackagePending", freshet_job="bad"}', value: 1 }
          - { labels: '{alertname="FreshetRowsRejected", freshet_job="bad"}', value: 1 }
          - { labels: '{alertname="FreshetQueueSlow", instance="alive"}', value: 1 }
