//! The gateway, with real clients and servers on loopback.
