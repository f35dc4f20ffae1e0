"""Format 2: lineups expire. No decision later than `used_us` has the lineup."""

SCRIPT = """
ALTER TABLE lineups ADD COLUMN used_us BIGINT NOT NULL DEFAULT 0;
UPDATE lineups SET used_us = (SELECT coalesce(max(newest_us), 0) FROM (
    SELECT (SELECT max(time_us) FROM decisions WHERE placement = placements.id) AS newest_us
    FROM placements UNION ALL SELECT max(last_us) FROM archive
) AS ends)
"""
