# Scrapes the two replicas of ../compose.yaml. List each replica, not a load balancer: counters are per process.

global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: warmprefix
    static_configs:
      - targets: [127.0.0.1:8000, 127.0.0.1:8001]
