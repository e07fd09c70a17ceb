-- Of a recording of a stream: the time that its lines span, and where they show a break.
ALTER TABLE marketdata.source_files ADD COLUMN recorded jsonb;
