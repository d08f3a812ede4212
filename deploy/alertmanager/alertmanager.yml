route:
  receiver: ticket
  # One cause, such as a slow provider, opens incidents in many segments and targets: they arrive together.
  group_by: [alertname, job, monitor]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - matchers: [severity="critical"]
      receiver: page
      repeat_interval: 4h
    - matchers: [severity="info"]
      receiver: nobody

inhibit_rules:
  # A page says all that a slower warning about the same target would.
  - source_matchers: [alertname="RidgewatchDrift"]
    target_matchers: [kind=~"creep|price"]
    equal: [job, monitor, segment, target]
  # Without its database the daemon refuses posts and falls behind.
  - source_matchers: [alertname="RidgewatchDatabaseAway"]
    target_matchers: [alertname=~"RidgewatchBacklog|RidgewatchPostsRefused"]
    equal: [job]
  # Events that are turned away make their segments look silent.
  - source_matchers: [alertname="RidgewatchRowsRejected"]
    target_matchers: [kind="silence"]
    equal: [job, monitor]

templates: [notification.tmpl]

# Alerts show on Alertmanager's page, and go nowhere else until you fill these in.
receivers:
  - name: page
    # pagerduty_configs:
    #   - routing_key: YOUR_KEY
    #     description: '{{ template "ridgewatch.title" . }}'
  - name: ticket
    # slack_configs:
    #   - api_url: YOUR_WEBHOOK
    #     send_resolved: true
    #     title: '{{ template "ridgewatch.slack.title" . }}'
    #     text: '{{ template "ridgewatch.slack.text" . }}'
  - name: nobody
