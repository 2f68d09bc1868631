//! `serve` and `token`.

use std::net::TcpListener;

use arc_aos::{Context as _, Result};
use arc_server::Config;
use arc_server::tokens::{self, Scope};
use serde_json::json;

use crate::args::serving::{Command, Serve, Token};
use crate::context::Context;
use crate::output;

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Serve(args) => serve(context, args),
        Command::Token(Token::Create { owner }) => {
            let owner = owner.map_or_else(|| context.owner().map(|owner| owner.did), Ok)?;
            let scopes = vec![Scope::Read, Scope::Send, Scope::Run, Scope::Manage];
            output::line(&*tokens::create(&context.home, owner, scopes, Vec::new())?.1)
        }
    }
}

fn serve(context: &Context, args: Serve) -> Result<()> {
    let listener = TcpListener::bind(args.listen).cannot("listen on", args.listen)?;
    let url = format!("http://{}", listener.local_addr().cannot("listen on", args.listen)?);
    let home = arc_owner::Home::at(context.home.path())?;
    let config = Config { home, operator: context.operator()?, warn: output::warn };
    output::either(args.json, &json!({"url": url}), &url)?;
    arc_server::serve(config, listener)
}
