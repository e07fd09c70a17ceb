from tests.faults.season import Season

ROUNDS = [
    ("kill_run_worker", "cut_connections"),
    ("fill_disk", "kill_daemon"),
    ("kill_postgres", "kill_code_server"),
]


def test_after_each_fault_the_store_comes_to_equal_an_undisturbed_one_by_itself():
    with Season(seed=0, rounds=len(ROUNDS)) as season:
        for number, faults in enumerate(ROUNDS):
            season.play(number, faults)
        season.assert_the_ledger_counts_the_rows()
