//! Ripple's table and index formats. Internal: use ripple-engine.
