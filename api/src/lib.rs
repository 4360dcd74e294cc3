//! Pond projects and the ripple-run command line.
