-- A load no longer guesses how a file is to be read. What was guessed for a feed before this still holds for it.
ALTER TABLE marketdata.readings ADD COLUMN inherited boolean NOT NULL DEFAULT false;
UPDATE marketdata.readings SET inherited = true;
