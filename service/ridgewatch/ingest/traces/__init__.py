"""OpenTelemetry's spans, as rows."""
