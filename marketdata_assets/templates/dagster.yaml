# Dagster keeps its runs, events and ticks in the product's database, which these classes find by themselves.
run_storage: {module: marketdata_assets.storage, class: RunStorage}
event_log_storage: {module: marketdata_assets.storage, class: EventLogStorage}
schedule_storage: {module: marketdata_assets.storage, class: ScheduleStorage}
compute_logs: {module: marketdata_assets.storage, class: TickLogs, config: {base_dir: logs/ticks}}
telemetry: {enabled: false}
nux: {enabled: false}
# One tick at a time, so that each sensor sees the runs that the others asked for.
sensors: {use_threads: false}
retention:
  sensor:
    purge_after_days: {skipped: 1, failure: 30, success: 30}
