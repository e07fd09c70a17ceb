"""From cells to values: times, numbers, sides and symbols."""
