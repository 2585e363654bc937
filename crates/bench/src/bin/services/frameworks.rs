//! A shop behind each web framework. Each prints its address once it listens.

use std::net::TcpListener;

use crate::shops::Shop;

fn listen() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    listener
}

pub fn on_axum<S: Shop>(mysql: &str, redis: &str) {
    use axum::extract::{Path, State};
    use axum::routing::{get, post};
    let place = async |State(shop): State<S>, body: axum::body::Bytes| shop.place(&body).await;
    let find = async |State(shop): State<S>, Path(id): Path<u64>| shop.find(id).await;
    let app = axum::Router::new().route("/orders", post(place)).route("/orders/{id}", get(find));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let app = app.with_state(S::open(mysql, redis).await);
        axum::serve(tokio::net::TcpListener::from_std(listen()).unwrap(), app).await.unwrap()
    })
}

/// The workers, a current-thread runtime each, share the pools.
pub fn on_actix<S: Shop>(mysql: &str, redis: &str) {
    use actix_web::web::{Bytes, Data, Path, get, post};
    let place = |shop: Data<S>, body: Bytes| async move { shop.place(&body).await };
    let find = |shop: Data<S>, id: Path<u64>| async move { shop.find(*id).await };
    actix_web::rt::System::new().block_on(async {
        let shop = Data::new(S::open(mysql, redis).await);
        let app = move || {
            let app = actix_web::App::new().app_data(shop.clone());
            app.route("/orders", post().to(place)).route("/orders/{id}", get().to(find))
        };
        actix_web::HttpServer::new(app).listen(listen()).unwrap().run().await.unwrap()
    })
}
