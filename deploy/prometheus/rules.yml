# Alerts for ridgewatch. docs/runbook.md has an entry for each; docs/deploy.md says how to change the links.
groups:
  - name: ridgewatch-incidents
    rules:
      # The open incidents, once for all replicas. While no replica of a job answers, its incidents are held as
      # they were last seen, for up to a day, so that a restart neither resolves an alert nor fires it anew.
      - record: incident:ridgewatch_incident_info:held
        expr: |
          max by (job, monitor, segment, target, kind, severity, incident, escalations, headline) (
            ridgewatch_incident_info
          )
          or (
            incident:ridgewatch_incident_info:held
            unless on (job) ridgewatch_build_info
            and on (job) last_over_time(ridgewatch_build_info[1d])
          )

      # An alert's labels say only where it is. Its sentence and id are looked up, so they never make a new alert.
      - alert: RidgewatchDrift
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="drift"})
        labels: {severity: critical}
        annotations:
          summary: Latency, cost or failure rate is not what the requests explain.
          description: &headline >-
            {{ with printf "incident:ridgewatch_incident_info:held{job=%q,monitor=%q,segment=%q,target=%q,kind=%q}"
            $labels.job $labels.monitor $labels.segment $labels.target $labels.kind | query -}}
            {{ . | first | label "headline" }}{{ end }}
          incident_url: &link >-
            {{ with printf "incident:ridgewatch_incident_info:held{job=%q,monitor=%q,segment=%q,target=%q,kind=%q}"
            $labels.job $labels.monitor $labels.segment $labels.target $labels.kind | query -}}
            http://localhost:8642/incidents/{{ . | first | label "incident" }}{{ end }}
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchdrift"

      # Each escalation is an alert of its own, at its incident's severity, beside the one that is already firing.
      - alert: RidgewatchEscalated
        expr: |
          max by (job, monitor, segment, target, kind, severity, escalations) (
            incident:ridgewatch_incident_info:held{escalations!="0"}
          )
        annotations:
          summary: An open incident became much worse.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchescalated"

      - alert: RidgewatchExtrapolation
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="extrapolation"})
        labels: {severity: warning}
        annotations:
          summary: Many requests lie where the fit has no data.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchextrapolation"

      - alert: RidgewatchCreep
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="creep"})
        labels: {severity: warning}
        annotations:
          summary: A slow rise has added up.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchcreep"

      - alert: RidgewatchPrice
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="price"})
        labels: {severity: warning}
        annotations:
          summary: A cost formula changed.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchprice"

      - alert: RidgewatchSilence
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="silence"})
        labels: {severity: warning}
        annotations:
          summary: A segment that should have traffic has none.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchsilence"

      - alert: RidgewatchSpend
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="spend"})
        labels: {severity: warning}
        annotations:
          summary: The requests themselves became much dearer.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchspend"

      - alert: RidgewatchAccepted
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="accepted"})
        labels: {severity: warning}
        annotations:
          summary: A drift lasted so long that it became the baseline.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchaccepted"

      - alert: RidgewatchImprovement
        expr: max by (job, monitor, segment, target, kind) (incident:ridgewatch_incident_info:held{kind="improvement"})
        labels: {severity: info}
        annotations:
          summary: Latency, cost or failure rate is below what the requests explain.
          description: *headline
          incident_url: *link
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchimprovement"

  - name: ridgewatch-health
    rules:
      - alert: RidgewatchDown
        expr: max by (job) (up{job=~"ridgewatch.*"}) == 0 or absent(up{job=~"ridgewatch.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: ridgewatch is down, so nothing is being watched.
          description: No replica of {{ or $labels.job "ridgewatch" }} has answered a scrape for 5 minutes.
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchdown"

      - alert: RidgewatchDatabaseAway
        expr: max by (job) (ridgewatch_state_stale) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: ridgewatch cannot use its database.
          description: A replica of {{ $labels.job }} refuses events and serves its last state.
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchdatabaseaway"

      - alert: RidgewatchEvaluationStale
        expr: time() - max by (job, monitor) (ridgewatch_last_evaluation_timestamp_seconds) > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: ridgewatch has stopped judging requests.
          description: Monitor {{ $labels.monitor }} was last evaluated {{ $value | humanizeDuration }} ago.
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchevaluationstale"

      - alert: RidgewatchBacklog
        expr: |
          max by (job, monitor) (ridgewatch_backlog_events) > 1000
          > 60 * max by (job, monitor) (rate(ridgewatch_events_processed_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events arrive faster than ridgewatch judges them.
          description: Monitor {{ $labels.monitor }} has {{ $value | humanize }} events waiting, over a minute of work.
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchbacklog"

      - alert: RidgewatchRowsRejected
        expr: |
          max by (job, monitor, reason) (increase(ridgewatch_events_rejected_total[15m]))
          > on (job, monitor) group_left () 0.01 * max by (job, monitor) (increase(ridgewatch_events_total[15m]))
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: ridgewatch rejects over 1% of a monitor's events.
          description: Monitor {{ $labels.monitor }} rejected {{ $value | printf "%.0f" }} events in 15 minutes ({{ $labels.reason }}).
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchrowsrejected"

      - alert: RidgewatchRowsLate
        expr: |
          max by (job, monitor) (increase(ridgewatch_events_late_total[15m]))
          > 0.01 * max by (job, monitor) (increase(ridgewatch_events_total[15m]))
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of a monitor's events come too late to count.
          description: Monitor {{ $labels.monitor }} had {{ $value | printf "%.0f" }} late events in 15 minutes.
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchrowslate"

      - alert: RidgewatchPostsRefused
        expr: sum by (job, reason) (increase(ridgewatch_requests_refused_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: ridgewatch keeps refusing requests.
          description: Job {{ $labels.job }} refused {{ $value | printf "%.0f" }} requests in 10 minutes ({{ $labels.reason }}).
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchpostsrefused"

      - alert: RidgewatchSegmentLimit
        expr: max by (job, monitor) (ridgewatch_segments >= ridgewatch_segments_limit)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A monitor is at its limit of segments, and does not watch new ones.
          description: Monitor {{ $labels.monitor }} has {{ $value }} segments.
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchsegmentlimit"

      - alert: RidgewatchSegmentSetAside
        expr: max by (job, monitor) (increase(ridgewatch_events_set_aside_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A segment raised an error and is not being watched.
          description: Monitor {{ $labels.monitor }} set aside {{ $value | printf "%.0f" }} events in the last hour.
          runbook_url: "{{ $externalURL }}/user/runbook.md#ridgewatchsegmentsetaside"
