//! The web console: pages and forms over the use cases of the API, without any script.

mod credentials;
mod entries;
mod findings;
mod guard;
mod operations;
mod page;
mod plot;
mod revoke;
mod search;
mod session;
mod skills;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};

pub(super) use page::Escape;

use crate::api::{Code, Problem};
use crate::broker::Broker;
use crate::policy::Action;

type App = State<Arc<Broker>>;
type Shown = Result<Response, Problem>;
type Sent = Result<Redirect, Problem>;

const HOME: &str = "/console";

pub fn routes(broker: Arc<Broker>) -> Router {
    use Action::*;
    let needs = |action| from_fn_with_state((broker.clone(), action), guard::admit);
    let asset = |kind, body| get(async move || ([(CONTENT_TYPE, kind)], body));
    let missing = async || Code::NotFound.because("there is no such page");
    Router::new()
        .route("/", get(async || Redirect::to(HOME)))
        .route("/console/", get(async || Redirect::to(HOME)))
        .route("/console", get(skills::list.layer(needs(ReadRegistry))))
        .route("/console/skills/{id}", get(skills::show.layer(needs(ReadRegistry))))
        .route("/console/credentials", get(credentials::list.layer(needs(ReadEverything))))
        .route("/console/credentials/{id}", get(credentials::show.layer(needs(ReadEverything))))
        .route("/console/search", get(search::show.layer(needs(ReadEverything))))
        .route("/console/search", post(search::ask.layer(needs(ReadEverything))))
        .route("/console/revoke", get(revoke::confirm.layer(needs(Revoke))))
        .route("/console/revoke", post(revoke::order.layer(needs(Revoke))))
        .route("/console/revocations", get(revoke::list.layer(needs(ReadEverything))))
        .route("/console/revocations/{id}", get(revoke::receipt.layer(needs(ReadEverything))))
        .route("/console/revocations/{id}/json", get(revoke::download.layer(needs(ReadEverything))))
        .route("/console/findings", get(findings::list.layer(needs(ReadEverything))))
        .route("/console/findings/{id}", post(findings::acknowledge.layer(needs(Acknowledge))))
        .route("/console/operations", get(operations::list.layer(needs(ReadOperations))))
        .route("/console/operations/{id}", get(operations::show.layer(needs(ReadOperations))))
        .route("/console/operations/{id}/approve", post(operations::approve.layer(needs(Review))))
        .route("/console/operations/{id}/reject", post(operations::reject.layer(needs(Review))))
        .route("/console/sign-out", post(session::sign_out.layer(needs(ReadRegistry))))
        .route("/console/sign-in", get(async || Redirect::to(HOME)).post(session::sign_in))
        .route("/console/style.css", asset("text/css", include_str!("assets/style.css")))
        .route("/console/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/console/{*rest}", get(missing.layer(needs(ReadRegistry))))
        .layer(from_fn(guard::fence))
        .with_state(broker)
}
