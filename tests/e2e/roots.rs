//! Layers, gVisor and plug-ins.
