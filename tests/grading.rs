//! Verdicts on answers and rows as models and users really write them.
