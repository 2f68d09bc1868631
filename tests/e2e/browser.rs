//! Playwright, on the host, drives the Chromium of a computer, started by the recipe's script.

use std::net::TcpListener;

use crate::lab::{Lab, eventually};
use crate::tools::{from_system, new_node, tool};

const RECIPE: &str = include_str!("../../guest/images/browser/bin/browser");
/// Visits the page at the second argument, and prints the cookies that it finds there.
const VISIT: &str = r#"
const [port, page] = process.argv.slice(1);
require("playwright-core").chromium.connectOverCDP(`http://127.0.0.1:${port}`).then(async (browser) => {
  const tab = await browser.contexts()[0].newPage();
  await tab.goto(`http://localhost:8000/${page}`);
  await tab.click("button");
  console.log(await tab.evaluate("document.cookie"));
  await browser.close();
});
"#;

#[test]
fn a_cookie_survives_a_stop_and_a_start() {
    let programs = tool("/usr/lib/chromium/chromium").and(from_system("certutil")).and(new_node());
    let Some((node, modules)) = programs.zip(tool("page/node_modules")) else { return };
    let lab = Lab::with_computer();
    lab.write("p/browser", RECIPE);
    lab.write(
        "p/set.html",
        "<button onclick='document.cookie=`seen=once; max-age=9999`'>Set</button>",
    );
    lab.write("p/get.html", "<button>Nothing</button>");
    lab.arc("mount c /p p").ok();
    let visit = |page: &str| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        lab.arc("run c --detach -- python3 -m http.server 8000 --bind 127.0.0.1 -d /world/p").ok();
        lab.arc(&format!("run c --detach -p 9222:{port} -- sh /world/p/browser")).ok();
        let is_up = format!(
            "curl -fs http://127.0.0.1:{port}/json/version; arc run c -- curl -fs localhost:8000"
        );
        eventually("Chromium answers", || lab.host(&is_up).status == 0);
        let mut command = lab.command(&node);
        command.env("NODE_PATH", &modules).args(["-e", VISIT, &port.to_string(), page]);
        let cookies = crate::lab::Done::of(&mut command).ok();
        lab.arc("stop c --grace 60s").ok();
        cookies
    };
    assert_eq!([visit("set.html"), visit("get.html")], ["seen=once"; 2]);
}
