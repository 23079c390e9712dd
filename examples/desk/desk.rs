//! A support desk on a web server. README.md says how to run it.

use axum::{Router, extract::Path, extract::State, routing::post};
use cofferdam::{Allowance, App, Conversation, Launcher, Result, ToolContext, Verdict};
use serde_json::{Value, json};

const SHOP: &str = "http://127.0.0.1:8025";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Id {
    id: u32,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Mail {
    to: String,
    text: String,
}

async fn get_ticket(_: ToolContext, Id { id }: Id) -> Result<Value> {
    let query = "SELECT customer, text FROM tickets WHERE id = ?";
    let tickets = rusqlite::Connection::open("tickets.db")?;
    let row: (String, String) = tickets.query_row(query, [id], |row| row.try_into())?;
    Ok(json!({ "customer": row.0, "text": row.1 }))
}

async fn get_order(_: ToolContext, Id { id }: Id) -> Result<String> {
    let mut reply = ureq::get(format!("{SHOP}/orders/{id}")).call()?;
    Ok(reply.body_mut().read_to_string()?)
}

async fn send_mail(_: ToolContext, Mail { to, text }: Mail) -> Result<&'static str> {
    ureq::post(format!("{SHOP}/mail")).send(json!({ "to": to, "text": text }).to_string())?;
    Ok("sent")
}

async fn settle(State(desk): State<Launcher>, Path(id): Path<u32>) -> Result<String, String> {
    let read = Allowance::new("get_ticket").value("id", id).times(20);
    let reply = Allowance::new("send_mail").field("to", "get_ticket", "customer");
    let desk = desk.intent([read, reply.times(5)]);
    let desk = desk.session(format!("rust-{id}"));
    let run = desk.task(format!("Settle ticket {id}.")).start();
    run.await.map_err(|error| error.to_string())
}

#[tokio::main]
async fn main() -> Result<()> {
    let system = "You answer Acme's support tickets by mail.";
    let app = App::with_policy_file("roles.toml")
        .tool("get_ticket", get_ticket)
        .tool("get_order", get_order)
        .tool("send_mail", send_mail)
        .agent(async |cx| Conversation::new(&cx, system).await?.send(cx.task()).await);
    let desk = app.enter().reviewer(|_| Verdict::Deny);
    let routes = Router::new().route("/tickets/{id}", post(settle));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:8026").await?;
    Ok(axum::serve(listener, routes.with_state(desk)).await?)
}
