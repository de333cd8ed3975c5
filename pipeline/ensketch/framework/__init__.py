"""What all analyses share: how one is declared, run, labelled, saved and printed."""
