global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # One job for each database, with every replica as a target, and a name that starts with "ridgewatch".
  - job_name: ridgewatch
    static_configs:
      - targets: ["ridgewatch:8642"]
