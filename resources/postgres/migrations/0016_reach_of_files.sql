-- From a file's first day number to its last, so that a day's load passes over the files of other days.
ALTER TABLE marketdata.source_files ADD COLUMN reach int4range NOT NULL DEFAULT '(,)';
-- Digests do not compress, and trying took most of the time of writing them.
ALTER TABLE marketdata.source_days ALTER COLUMN days SET STORAGE EXTERNAL;
