from sdflmq_pso.cli import main

main()
