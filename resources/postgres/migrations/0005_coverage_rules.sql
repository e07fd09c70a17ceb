-- Which version of the coverage rules added a symbol's entries up. Under any other they are added up again.
ALTER TABLE marketdata.coverage ADD COLUMN rules integer NOT NULL DEFAULT 1;
