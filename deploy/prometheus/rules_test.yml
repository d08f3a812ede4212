# promtool test rules deploy/prometheus/rules_test.yml
# A check without exp_alerts expects that the alert is not firing.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a drift pages once for all replicas, outlasts a restart, and resolves
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="drift", severity="critical", incident="i1", escalations="0", headline="It changed"}'
        values: _ 1 1 stale _x19 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="b", monitor="llm", segment="m", target="latency", kind="drift", severity="critical", incident="i1", escalations="0", headline="It changed"}'
        values: _ 1 stale
      - series: 'ridgewatch_build_info{job="ridgewatch", instance="a"}'
        values: 1 1 1 stale _x19 1x5
    alert_rule_test:
      - {eval_time: 0m, alertname: RidgewatchDrift}
      - eval_time: 1m
        alertname: RidgewatchDrift
        exp_alerts: &drift
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: drift, severity: critical}
            exp_annotations:
              summary: Latency, cost or failure rate is not what the requests explain.
              description: It changed
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchdrift
      - {eval_time: 3m, alertname: RidgewatchDrift, exp_alerts: *drift}
      - {eval_time: 22m, alertname: RidgewatchDrift, exp_alerts: *drift}
      - {eval_time: 23m, alertname: RidgewatchDrift, exp_alerts: *drift}
      - {eval_time: 24m, alertname: RidgewatchDrift}
      - {eval_time: 1m, alertname: RidgewatchEscalated}

  - name: the incidents of a daemon that never comes back end after a day
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="drift", severity="critical", incident="i1", escalations="0", headline="It changed"}'
        values: 1 stale
      - series: 'ridgewatch_build_info{job="ridgewatch", instance="a"}'
        values: 1 stale
    alert_rule_test:
      - {eval_time: 23h, alertname: RidgewatchDrift, exp_alerts: *drift}
      - {eval_time: 25h, alertname: RidgewatchDrift}

  - name: an escalation is a new alert, and the first keeps its labels
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="drift", severity="critical", incident="i1", escalations="0", headline="It changed"}'
        values: 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="drift", severity="critical", incident="i1", escalations="1", headline="It got worse"}'
        values: _ 1
      - series: 'ridgewatch_build_info{job="ridgewatch", instance="a"}'
        values: 1 1
    alert_rule_test:
      - {eval_time: 0m, alertname: RidgewatchEscalated}
      - eval_time: 1m
        alertname: RidgewatchEscalated
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: drift, severity: critical, escalations: "1"}
            exp_annotations:
              summary: An open incident became much worse.
              description: It got worse
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchescalated
      - eval_time: 1m
        alertname: RidgewatchDrift
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: drift, severity: critical}
            exp_annotations:
              summary: Latency, cost or failure rate is not what the requests explain.
              description: It got worse
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchdrift

  - name: a name with quotes, braces and a line break stays text
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="<script>\"\n{{ 1 }}", target="latency", kind="drift", severity="critical", incident="i1", escalations="0", headline="{{ 1 }} <b>"}'
        values: 1
    alert_rule_test:
      - eval_time: 0m
        alertname: RidgewatchDrift
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: "<script>\"\n{{ 1 }}", target: latency, kind: drift, severity: critical}
            exp_annotations:
              summary: Latency, cost or failure rate is not what the requests explain.
              description: "{{ 1 }} <b>"
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchdrift

  - name: the other kinds do not page
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", kind="extrapolation", severity="warning", incident="i1", escalations="0", headline="About extrapolation"}'
        values: 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="creep", severity="warning", incident="i1", escalations="0", headline="About creep"}'
        values: 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="price", severity="warning", incident="i1", escalations="0", headline="About price"}'
        values: 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", kind="silence", severity="warning", incident="i1", escalations="0", headline="About silence"}'
        values: 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="spend", severity="warning", incident="i1", escalations="0", headline="About spend"}'
        values: 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="accepted", severity="warning", incident="i1", escalations="0", headline="About accepted"}'
        values: 1 stale
      - series: 'ridgewatch_incident_info{job="ridgewatch", instance="a", monitor="llm", segment="m", target="latency", kind="improvement", severity="info", incident="i1", escalations="0", headline="About improvement"}'
        values: 1 stale
      - series: 'ridgewatch_build_info{job="ridgewatch", instance="a"}'
        values: 1 1
    alert_rule_test:
      - {eval_time: 0m, alertname: RidgewatchDrift}
      - eval_time: 0m
        alertname: RidgewatchExtrapolation
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, kind: extrapolation, severity: warning}
            exp_annotations:
              summary: Many requests lie where the fit has no data.
              description: About extrapolation
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchextrapolation
      - {eval_time: 1m, alertname: RidgewatchExtrapolation}
      - eval_time: 0m
        alertname: RidgewatchCreep
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: creep, severity: warning}
            exp_annotations:
              summary: A slow rise has added up.
              description: About creep
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchcreep
      - {eval_time: 1m, alertname: RidgewatchCreep}
      - eval_time: 0m
        alertname: RidgewatchPrice
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: price, severity: warning}
            exp_annotations:
              summary: A cost formula changed.
              description: About price
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchprice
      - {eval_time: 1m, alertname: RidgewatchPrice}
      - eval_time: 0m
        alertname: RidgewatchSilence
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, kind: silence, severity: warning}
            exp_annotations:
              summary: A segment that should have traffic has none.
              description: About silence
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchsilence
      - {eval_time: 1m, alertname: RidgewatchSilence}
      - eval_time: 0m
        alertname: RidgewatchSpend
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: spend, severity: warning}
            exp_annotations:
              summary: The requests themselves became much dearer.
              description: About spend
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchspend
      - {eval_time: 1m, alertname: RidgewatchSpend}
      - eval_time: 0m
        alertname: RidgewatchAccepted
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: accepted, severity: warning}
            exp_annotations:
              summary: A drift lasted so long that it became the baseline.
              description: About accepted
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchaccepted
      - {eval_time: 1m, alertname: RidgewatchAccepted}
      - eval_time: 0m
        alertname: RidgewatchImprovement
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, segment: m, target: latency, kind: improvement, severity: info}
            exp_annotations:
              summary: Latency, cost or failure rate is below what the requests explain.
              description: About improvement
              incident_url: http://localhost:8642/incidents/i1
              runbook_url: http://prometheus/user/runbook.md#ridgewatchimprovement
      - {eval_time: 1m, alertname: RidgewatchImprovement}

  - name: down only when no replica answers
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'up{job="ridgewatch", instance="a"}'
        values: 0x20
      - series: 'up{job="ridgewatch", instance="b"}'
        values: 1x9 0x10
    alert_rule_test:
      - {eval_time: 14m, alertname: RidgewatchDown}
      - eval_time: 15m
        alertname: RidgewatchDown
        exp_alerts:
          - exp_labels: {job: ridgewatch, severity: critical}
            exp_annotations:
              summary: ridgewatch is down, so nothing is being watched.
              description: No replica of ridgewatch has answered a scrape for 5 minutes.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchdown

  - name: down when there is no target at all
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'up{job="other"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 5m
        alertname: RidgewatchDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: ridgewatch is down, so nothing is being watched.
              description: No replica of ridgewatch has answered a scrape for 5 minutes.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchdown

  - name: the database goes away, and evaluation stops
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_state_stale{job="ridgewatch", instance="a"}'
        values: 0x4 1x10
      - series: 'ridgewatch_last_evaluation_timestamp_seconds{job="ridgewatch", instance="a", monitor="llm"}'
        values: 0+60x4 240x10
    alert_rule_test:
      - {eval_time: 6m, alertname: RidgewatchDatabaseAway}
      - eval_time: 7m
        alertname: RidgewatchDatabaseAway
        exp_alerts:
          - exp_labels: {job: ridgewatch, severity: warning}
            exp_annotations:
              summary: ridgewatch cannot use its database.
              description: A replica of ridgewatch refuses events and serves its last state.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchdatabaseaway
      - {eval_time: 9m, alertname: RidgewatchEvaluationStale}
      - eval_time: 10m
        alertname: RidgewatchEvaluationStale
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, severity: critical}
            exp_annotations:
              summary: ridgewatch has stopped judging requests.
              description: Monitor llm was last evaluated 6m 0s ago.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchevaluationstale

  - name: a backlog counts when it is over a minute of work
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_backlog_events{job="ridgewatch", instance="a", monitor="llm"}'
        values: 5000x20
      - series: 'ridgewatch_events_processed_total{job="ridgewatch", instance="a", monitor="llm"}'
        values: 0+1000x20
      - series: 'ridgewatch_backlog_events{job="ridgewatch", instance="a", monitor="fast"}'
        values: 5000x20
      - series: 'ridgewatch_events_processed_total{job="ridgewatch", instance="a", monitor="fast"}'
        values: 0+100000x20
    alert_rule_test:
      - {eval_time: 5m, alertname: RidgewatchBacklog}
      - eval_time: 15m
        alertname: RidgewatchBacklog
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, severity: warning}
            exp_annotations:
              summary: Events arrive faster than ridgewatch judges them.
              description: Monitor llm has 5k events waiting, over a minute of work.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchbacklog

  - name: rejected and late rows count when they are over 1% and keep coming
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_events_total{job="ridgewatch", instance="a", monitor="llm"}'
        values: 0+100x40
      - series: 'ridgewatch_events_rejected_total{job="ridgewatch", instance="a", monitor="llm", reason="missing"}'
        values: 0+10x40
      - series: 'ridgewatch_events_rejected_total{job="ridgewatch", instance="a", monitor="llm", reason="rare"}'
        values: 0+0.5x40
      - series: 'ridgewatch_events_rejected_total{job="ridgewatch", instance="a", monitor="llm", reason="once"}'
        values: 0x9 500x30
      - series: 'ridgewatch_events_late_total{job="ridgewatch", instance="a", monitor="llm"}'
        values: 0+2x40
    alert_rule_test:
      - {eval_time: 15m, alertname: RidgewatchRowsRejected}
      - eval_time: 30m
        alertname: RidgewatchRowsRejected
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, reason: missing, severity: warning}
            exp_annotations:
              summary: ridgewatch rejects over 1% of a monitor's events.
              description: Monitor llm rejected 150 events in 15 minutes (missing).
              runbook_url: http://prometheus/user/runbook.md#ridgewatchrowsrejected
      - {eval_time: 15m, alertname: RidgewatchRowsLate}
      - eval_time: 30m
        alertname: RidgewatchRowsLate
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, severity: warning}
            exp_annotations:
              summary: Over 1% of a monitor's events come too late to count.
              description: Monitor llm had 30 late events in 15 minutes.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchrowslate

  - name: refusals count when they keep coming
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_requests_refused_total{job="ridgewatch", instance="a", reason="unauthorized"}'
        values: 0+3x40
      - series: 'ridgewatch_requests_refused_total{job="ridgewatch", instance="a", reason="malformed"}'
        values: 0x24 1x15
    alert_rule_test:
      - {eval_time: 15m, alertname: RidgewatchPostsRefused}
      - eval_time: 30m
        alertname: RidgewatchPostsRefused
        exp_alerts:
          - exp_labels: {job: ridgewatch, reason: unauthorized, severity: warning}
            exp_annotations:
              summary: ridgewatch keeps refusing requests.
              description: Job ridgewatch refused 30 requests in 10 minutes (unauthorized).
              runbook_url: http://prometheus/user/runbook.md#ridgewatchpostsrefused

  - name: segments that are not watched
    interval: 1m
    external_url: http://prometheus
    input_series:
      - series: 'ridgewatch_segments{job="ridgewatch", instance="a", monitor="llm"}'
        values: 1999x9 2000x10
      - series: 'ridgewatch_segments_limit{job="ridgewatch", instance="a", monitor="llm"}'
        values: 2000x20
      - series: 'ridgewatch_events_set_aside_total{job="ridgewatch", instance="a", monitor="llm"}'
        values: 0x69 7x10
    alert_rule_test:
      - {eval_time: 9m, alertname: RidgewatchSegmentLimit}
      - eval_time: 15m
        alertname: RidgewatchSegmentLimit
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, severity: warning}
            exp_annotations:
              summary: A monitor is at its limit of segments, and does not watch new ones.
              description: Monitor llm has 2000 segments.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchsegmentlimit
      - {eval_time: 69m, alertname: RidgewatchSegmentSetAside}
      - eval_time: 71m
        alertname: RidgewatchSegmentSetAside
        exp_alerts:
          - exp_labels: {job: ridgewatch, monitor: llm, severity: warning}
            exp_annotations:
              summary: A segment raised an error and is not being watched.
              description: Monitor llm set aside 7 events in the last hour.
              runbook_url: http://prometheus/user/runbook.md#ridgewatchsegmentsetaside
