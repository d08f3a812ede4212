from ridgewatch.cli import main

main()
