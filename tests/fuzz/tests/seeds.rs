//! A seed that a parser has come to refuse leads a fuzzer nowhere.

#[test]
fn every_seed_is_taken() {
    for target in arc_fuzz::TARGETS {
        let seeds = (target.seeds)();
        let refused: Vec<_> = (0..seeds.len()).filter(|at| !(target.run)(&seeds[*at])).collect();
        assert!(!seeds.is_empty() && refused.is_empty(), "{} refuses {refused:?}", target.name);
    }
}
