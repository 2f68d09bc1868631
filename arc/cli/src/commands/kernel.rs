//! Prepares the kernel that virtual machines boot.
