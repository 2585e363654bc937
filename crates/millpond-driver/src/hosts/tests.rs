use futures::FutureExt;
use futures::executor::block_on;

use super::*;

fn connect(hosts: &Hosts, abilities: &[Ability]) -> Placement {
    let open = async |host: usize| match abilities[host] {
        Ability::Nothing => Err(()),
        ability => Ok(((), ability)),
    };
    block_on(hosts.connect(open)).unwrap().1
}

#[test]
fn read_only_host_serves_until_a_primary_is_found() {
    let hosts = Hosts::new(3, Role::Primary);
    let mut fallback = connect(&hosts, &[Ability::Nothing, Ability::Reads, Ability::Reads]);
    fallback.report(Ability::Reads);
    assert_eq!((fallback.host(), fallback.advice()), (1, Advice::Stay));
    let mut primary = connect(&hosts, &[Ability::Nothing, Ability::Reads, Ability::Writes]);
    assert_eq!(
        (primary.host(), primary.advice(), fallback.advice()),
        (2, Advice::Stay, Advice::Leave)
    );
}

#[test]
fn host_that_looks_well_and_refuses_work_is_not_dialled_for_each_refusal() {
    let hosts = Hosts::new(1, Role::Primary);
    let (mut placement, mut connects) = (connect(&hosts, &[Ability::Writes]), 0);
    let started = Instant::now();
    for _ in 0..1000 {
        placement.report(Ability::Reads);
        if placement.advice() != Advice::Stay {
            (placement, connects) = (connect(&hosts, &[Ability::Writes]), connects + 1);
        }
    }
    assert!((1..=1 + started.elapsed().as_secs()).contains(&connects), "{connects}");
}

#[test]
fn replicas_take_turns_and_ignore_refused_writes() {
    let hosts = Hosts::new(3, Role::Replica);
    let abilities = [Ability::Reads, Ability::Nothing, Ability::Writes];
    let mut placements = [(); 4].map(|()| connect(&hosts, &abilities));
    placements[0].report(Ability::Reads);
    assert_eq!(placements[0].advice(), Advice::Stay);
    assert_eq!(placements.map(|placement| placement.host()), [0, 2, 0, 2]);
}

async fn sleep(span: Duration) {
    Timer::new().timeout(span, std::future::pending::<()>()).await;
}

/// Longer than the usual head start.
const FAR: Duration = Duration::from_millis(500);

#[test]
fn distant_replicas_all_get_connections() {
    let hosts = Hosts::new(2, Role::Replica);
    let open = async |_| {
        sleep(FAR).await;
        Ok::<_, ()>(((), Ability::Reads))
    };
    let placements = [(); 2].map(|()| block_on(hosts.connect(open)).unwrap().1);
    assert_ne!(placements[0].host(), placements[1].host());
}

/// Otherwise the near one would win every race, and the connections that leave it for being
/// crowded would come straight back, without end.
#[test]
fn distant_replica_gets_the_connections_that_leave_a_near_one() {
    let hosts = Hosts::new(2, Role::Replica);
    let look = |host| async move {
        sleep([FAR, Duration::ZERO][host]).await;
        Ability::Reads
    };
    let open = async |host| Ok::<_, ()>(((), look(host).await));
    let connect = || block_on(hosts.connect(open)).unwrap().1;
    let mut placements = Vec::from([(); 3].map(|()| connect()));
    let (started, mut moves) = (Instant::now(), 0);
    while placements.iter().all(|placement| placement.host() == 1) {
        assert!(moves < 10 && started.elapsed().as_secs() < 30, "{moves} moves in vain");
        hosts.search(look);
        if placements[0].advice() == Advice::Leave {
            placements.remove(0);
            placements.push(connect());
            moves += 1;
        }
        std::thread::sleep(MOVE_PAUSE / 10);
    }
}

/// A look runs the user's credentials provider.
#[test]
fn look_that_panics_does_not_end_the_searches() {
    let hosts = Hosts::new(2, Role::Primary);
    let mut fallback = connect(&hosts, &[Ability::Reads, Ability::Reads]);
    fallback.report(Ability::Reads);
    hosts.search(|_| async { std::panic::resume_unwind(Box::new("scripted panic")) });
    let started = Instant::now();
    while fallback.advice() == Advice::Stay {
        assert!(started.elapsed().as_secs() < 30, "the primary was never found");
        fallback.report(Ability::Reads);
        hosts.search(|host| async move { [Ability::Reads, Ability::Writes][host] });
        std::thread::sleep(SEARCH_PAUSE / 10);
    }
}

#[test]
fn silent_host_that_outlasts_a_connect_is_not_tried_first_again() {
    let hosts = Hosts::new(2, Role::Primary);
    let open = async |host| match host {
        0 => std::future::pending().await,
        _ => Ok::<_, ()>(((), Ability::Writes)),
    };
    assert!(hosts.connect(open).now_or_never().is_none());
    assert_eq!(hosts.connect(open).now_or_never().unwrap().unwrap().1.host(), 1);
}
