//! The README's tour, typed as it stands.

use crate::lab::Lab;

#[test]
fn the_tour_prints_what_the_readme_says() {
    let lab = Lab::new();
    let blocks = include_str!("../../README.md").split("```console\n").skip(1);
    let tour: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let steps: Vec<&str> = tour.strip_prefix("$ ").unwrap().split("\n$ ").collect();
    assert!(steps.len() > 3);
    for step in steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let printed = lab.host(&format!("exec 2>&1; {command}")).out;
        // `…` stands for what differs from one computer to the next.
        let mut rest = printed.as_str();
        for part in expected.lines().flat_map(|line| line.split('…')) {
            rest = rest
                .split_once(part)
                .unwrap_or_else(|| panic!("`{command}` printed no {part:?} in:\n{printed}"))
                .1;
        }
    }
}
