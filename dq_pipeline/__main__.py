from dq_pipeline.cli import main

main(prog_name="dq")
