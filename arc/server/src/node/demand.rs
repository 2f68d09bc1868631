//! What each route asks of the node that serves it.

use arc_owner::fleet::Depth;
use axum::http::Method;

pub(super) const COMPUTER: &str = "/v1/computers/{name}";
pub(super) const HOOKS: &str = "/v1/hooks/";

const WAKES: bool = true;

/// Routes beneath a computer. Any other wakes nothing, and unless it only reads may have changed a
/// disk. So one that is forgotten here is slow, and loses nothing.
const ROUTES: [(&str, &str, bool, Depth); 20] = [
    ("GET", "/runs/{run}/socket", WAKES, Depth::Papers),
    ("GET", "/sessions/{session}/socket", WAKES, Depth::Papers),
    ("GET", "/sessions/{session}/terminal", WAKES, Depth::Papers),
    ("POST", "/sessions/{session}/messages", WAKES, Depth::Papers),
    ("POST", "/sessions/{session}/runs", WAKES, Depth::Card),
    ("POST", "/sessions/{session}/start", WAKES, Depth::Card),
    ("POST", "/vaults/{id}/challenge", WAKES, Depth::Card),
    ("POST", "/answers", !WAKES, Depth::Card),
    ("POST", "/bindings", !WAKES, Depth::Card),
    ("POST", "/bundle", !WAKES, Depth::Card),
    ("POST", "/orders", !WAKES, Depth::Card),
    ("PUT", "/pool", !WAKES, Depth::Card),
    ("POST", "/runs/{run}/signal", !WAKES, Depth::Card),
    ("PUT", "/secrets/{id}", !WAKES, Depth::Card),
    ("DELETE", "/secrets/{id}", !WAKES, Depth::Card),
    ("POST", "/sessions/{session}/pause", !WAKES, Depth::Card),
    ("PUT", "/settings", !WAKES, Depth::Card),
    ("POST", "/triggers", !WAKES, Depth::Card),
    ("DELETE", "/triggers/{id}", !WAKES, Depth::Card),
    ("POST", "/vaults/{id}/close", !WAKES, Depth::Card),
];

pub(super) struct Demand {
    /// Whether it starts a sandbox, or joins one.
    pub wakes: bool,
    /// How much of the computer it can change, which is stored before it is answered.
    pub depth: Depth,
}

impl Demand {
    pub(super) fn of(method: &Method, pattern: &str) -> Self {
        let beneath = pattern.strip_prefix(COMPUTER);
        let listed = ROUTES.iter().find(|route| method == route.0 && beneath == Some(route.1));
        match listed {
            Some(&(_, _, wakes, depth)) => Self { wakes, depth },
            None if pattern.starts_with(HOOKS) => Self { wakes: true, depth: Depth::Papers },
            None if method.is_safe() => Self { wakes: false, depth: Depth::Papers },
            None => Self { wakes: false, depth: Depth::Trees },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_listed_route_is_served() {
        let paths = &crate::routes::document()["paths"];
        for (method, beneath, ..) in ROUTES {
            let operation = &paths[format!("{COMPUTER}{beneath}")][method.to_lowercase()];
            assert!(operation.is_object(), "{method} {beneath}");
        }
    }
}
