from tests.support import run_script


def test_importing_loads_no_operator_and_a_pipeline_only_its_own(tmp_path):
    script = """
        def loaded(package):
            return sorted(name for name in sys.modules if name.startswith(f"feedline.{package}"))
        assert not loaded("stages") + loaded("workers") + loaded("storage") + loaded("formats")
        assert set(fl.__all__) <= set(dir(fl))
        assert len(list(fl.Dataset.range(4).map(abs).batch(2))) == 2
        assert loaded("stages.batch") and not loaded("stages.pa")
        assert all(hasattr(fl, name) for name in fl.__all__)
    """
    assert run_script(tmp_path, script) == ("", "")
