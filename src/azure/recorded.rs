//! The clients read what Azure has really answered.

use std::time::Duration;

use lab::Playback;

use super::{
    Http,
    acr::{
        Token, {self},
    },
    catalog::Listing,
    claims::Claims,
    entra,
    http::DEADLINE,
    registry::Repository,
};
use crate::{
    config::{Host, Identity, Principal, Proof, Rights},
    rules::problem::{Kind, Problem},
};

struct Azure {
    http: Http,
    host: Host,
    _playback: Playback,
}

impl Azure {
    async fn answering(replies: &[&str]) -> Self {
        let playback = Playback::of(replies).await.unwrap();
        Self {
            http: Http::new(std::slice::from_ref(&playback.certificate), DEADLINE).unwrap(),
            host: playback.host.parse().unwrap(),
            _playback: playback,
        }
    }

    async fn exchange(&self) -> Result<Token, Problem> {
        acr::exchange(&self.http, &self.host, &"entra".into()).await
    }
}

fn minutes(token: &Token) -> u64 {
    (token.lifetime.period(Duration::MAX).as_secs() * 4 + 30) / 60
}

#[tokio::test]
async fn a_sign_in() {
    let Azure { http, host, .. } = &Azure::answering(&["sign-in"]).await;
    let identity = Identity::Application {
        principal: Principal {
            tenant: "contoso.example".into(),
            client_id: uuid::Uuid::nil().to_string(),
            authority: None,
        },
        proof: Proof::Secret("secret".into()),
    };
    let token = entra::sign_in(http, &identity, &format!("https://{host}"), "scope").await;
    assert!(secrecy::ExposeSecret::expose_secret(&token.unwrap()).starts_with("e30."));
}

#[tokio::test]
async fn a_legacy_registrys_tokens() {
    let azure = Azure::answering(&["refused-exchange", "legacy-exchange", "legacy-token"]).await;
    let refusal = azure.exchange().await.unwrap_err();
    assert!(
        refusal.kind == Kind::Refused && refusal.correlation_id.is_some(),
        "{refusal}"
    );
    let refresh = azure.exchange().await.unwrap();
    let whole = acr::assess(&azure.http, &azure.host, &Rights::PullOnly, &refresh, None).await;
    assert_eq!(whole.unwrap_err().kind, Kind::Withheld);
    let (token, assessment) = acr::scoped(&azure.http, &azure.host, &refresh, &["shop/api".into()])
        .await
        .unwrap();
    assert!(assessment.unwrap().actions.contains(&"pull".into()));
    assert_eq!((minutes(&refresh), minutes(&token)), (180, 60));
}

#[tokio::test]
async fn an_abac_registrys_token_that_can_do_nothing() {
    let azure = Azure::answering(&["abac-exchange", "abac-token-without-a-role"]).await;
    let refresh = azure.exchange().await.unwrap();
    assert!(Claims::of(&refresh.secret).is_abac());
    let (_, assessment) = acr::scoped(&azure.http, &azure.host, &refresh, &["shop/api".into()])
        .await
        .unwrap();
    assert!(
        assessment
            .unwrap_err()
            .message
            .contains("cannot pull shop/api")
    );
}

#[tokio::test]
async fn a_challenge() {
    let Azure { http, host, .. } = &Azure::answering(&["legacy-token", "challenge"]).await;
    let repository = Repository::open(http, host, "shop/api", &"token".into())
        .await
        .unwrap();
    assert_eq!(
        repository.tags().await.unwrap_err().code.unwrap(),
        "HTTP 401 UNAUTHORIZED"
    );
}

#[tokio::test]
async fn a_catalog() {
    for (pages, names, advice) in [
        (
            &["first-page", "second-page", "last-page"][..],
            &["bank", "base", "shop"][..],
            None,
        ),
        (&["empty-catalog"], &[], None),
        (&["catalog-challenge"], &[], Some(true)),
    ] {
        let azure = Azure::answering(&[&["legacy-exchange", "legacy-token"], pages].concat()).await;
        let (refresh, mut listing) = (azure.exchange().await.unwrap(), Listing::default());
        let problem = listing
            .read(&azure.http, &azure.host, &refresh, || async {})
            .await
            .err();
        assert_eq!(
            problem.map(|problem| problem.message.contains("Catalog Lister")),
            advice
        );
        assert_eq!(
            listing.names.iter().map(|name| &**name).collect::<Vec<_>>(),
            names
        );
    }
}
