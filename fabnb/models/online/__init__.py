"""Models that go on learning from each result as it arrives."""
