//! `examples/team`: a lead agent, a database, a tool, two sub-agents and a report under review.

use serde_json::Value;

use crate::lab::Lab;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/team");

fn team() -> Lab {
    let lab = Lab::new();
    lab.host(&format!("cp -r {EXAMPLE}/. .; sqlite3 shop.db <shop.sql; arc apply --yes")).ok();
    lab
}

#[test]
fn the_lead_reports_under_review_and_why_shows_owner_lead_and_sub_agent() {
    let lab = team();
    lab.arc("run team -- sh /world/lead/lead.sh").ok();
    let line = "2 customers spent EUR 80, which is USD 100.00.";
    assert_eq!(lab.read("report/sales.md"), "# Sales\n");
    assert!(lab.arc("diff team").ok().ends_with(&format!(" # Sales\n+{line}")));
    lab.arc("accept team").ok();
    assert_eq!(lab.read("report/sales.md"), format!("# Sales\n{line}\n"));

    let show = lab.arc("show team --json").json();
    let actor_of = |path: &str, purpose: &str| -> Value {
        let why = lab.arc(&format!("why team {path} --json")).json();
        let [from_owner, from_lead] = &why["permitted_by"].as_array().unwrap()[..] else {
            panic!("{why}")
        };
        assert_eq!((&from_owner["issuer"], &from_lead["issuer"]), (&show["owner"], &show["did"]));
        assert_eq!(
            (&from_lead["holder"], &from_lead["purpose"]),
            (&why["entry"]["actor"], &purpose.into())
        );
        from_lead["holder"].clone()
    };
    assert_ne!(
        actor_of("/shop/orders/2.json", "total the orders"),
        actor_of("/rates/tools/convert", "convert the total")
    );
    lab.host("arc prove team -o ../proof; arc verify ../proof").ok();
}

#[test]
fn neither_sub_agent_sees_the_others_slice_and_no_agent_sees_the_servers() {
    let lab = team();
    let files = "find /world -type f ! -path '*/.self/*' ! -name README.md | sort";
    let sees = |grant: &str| lab.run("team", &format!("arc spawn --grant {grant} -- {files}")).ok();
    let rows = [".schema", "1", "2", "3"].map(|row| format!("/world/shop/orders/{row}.json"));
    assert_eq!(sees("/shop/orders:read"), rows.join("\n"));
    assert_eq!(sees("/rates/tools/convert:exec"), "/world/rates/tools/convert");

    // A tool's file can be copied, and is of no use without the grant.
    let forged = "arc spawn --grant /shop/orders -- sh -c 'cat >tool; chmod +x tool; ./tool {}' </world/rates/tools/rate";
    lab.run("team", forged).fails(4, "not granted");
    let query = "arc spawn --grant /shop/orders --grant /shop/query:exec -- /world/shop/query";
    assert!(
        lab.run("team", &format!("{query} 'SELECT sum(euros) FROM orders'")).ok().contains("[80]")
    );
    lab.run("team", &format!("{query} 'SELECT * FROM customers'")).fails(1, "no such table");

    lab.run("team", "cat /world/server/rates.py").fails(1, "No such file");
    lab.run("team", "arc spawn --grant /server -- true").fails(125, "no grant");
    assert!(
        !lab.run("team", "cat /world/README.md /world/.self/grants.json").ok().contains("/server")
    );
}
