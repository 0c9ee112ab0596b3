rule_files: [alerts.yml]

scrape_configs:
  - job_name: freshet
    scrape_interval: 15s
    # For a daemon with a token:
    # authorization: { credentials_file: /etc/prometheus/freshet-token }
    static_configs:
      - targets: ["127.0.0.1:8484"]
